"""The module that a converted program gains. gpulint copies from it, and never imports it."""
