"""What every other package uses: errors, records, settings, the wire, text, files and workers."""
