"""What people read: progress, terminal summaries and the HTML report."""
