"""Names for labels. They come from the configuration, never from a client or a model."""

from fnmatch import fnmatchcase

from gateway.config.settings import Settings

OTHER = "other"


class ModelLabels(dict[str, str]):
    """A configured model's own name, or else the pattern that matches. A miss is not kept."""

    def __init__(self, settings: Settings) -> None:
        upstreams = settings.upstreams.values()
        fallbacks = [f.model for upstream in upstreams for f in upstream.fallbacks if f.model]
        names = (settings.model, *settings.named_models, *settings.aliases.values(), *fallbacks)
        super().__init__(zip(names, names, strict=True))
        self._patterns = settings.patterns

    def __missing__(self, model: str) -> str:
        return next((pattern for pattern in self._patterns if fnmatchcase(model, pattern)), OTHER)
