__version__ = "0.1.0"
USER_AGENT = f"streaming-tool-gateway/{__version__}"
