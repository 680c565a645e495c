"""GPU2: DataParallel and DDP wrappers."""
