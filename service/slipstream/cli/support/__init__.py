"""What the commands share: the API client, options, output and export files."""
