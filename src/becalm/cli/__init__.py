"""The becalm command."""
