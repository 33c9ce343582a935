"""The demo application's agents. Each module is what one deploy gives its workers."""
