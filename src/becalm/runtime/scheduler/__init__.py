"""Ties tasks, timers and threads to their run. No other code touches the insides of asyncio."""
