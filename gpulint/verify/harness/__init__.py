"""The program that `gpulint verify FILE` runs: it builds each model of a file and tries it on several devices."""
