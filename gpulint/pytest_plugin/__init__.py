"""The pytest plugin. The user's pytest collects and reports. Each test runs under verify, in a pytest of its own."""
