"""What rules and `gpulint inspect` may ask of a finished trace."""
