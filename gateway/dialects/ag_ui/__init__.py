"""AG-UI, which CopilotKit and `@ag-ui/client` speak."""
