"""Text, tables and plots, for fits and studies alike."""
