"""One line that makes an existing agent pausable: `becalm.integrations.<library>.wrap(...)`."""

from becalm.integrations._models.prices import Price

__all__ = ["Price"]
