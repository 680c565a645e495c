"""What the analysis can believe: values, how sure each is, and how two paths' beliefs merge."""
