"""All five hooks, doing nothing, each in a thread."""

from gateway import hooks


@hooks.before_model
def before(request, ctx):
    pass


@hooks.around_tool
def around(call, ctx, run):
    return run(call)


@hooks.filter_text
def unchanged(text, ctx):
    return text


@hooks.on_request
def requested(event, ctx):
    pass


@hooks.after_run
def after(done, ctx):
    pass
