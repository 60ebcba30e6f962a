"""The web UI: one page, and the files that it loads. All that it shows comes from the API."""
