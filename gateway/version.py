__version__ = "0.2.0"
USER_AGENT = f"streaming-tool-gateway/{__version__}"
