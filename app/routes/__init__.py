"""The HTTP API. Each router admits a fixed set of roles."""

from . import buyers, cases, copies, models, operations, tokens

ROUTERS = (
    *operations.ROUTERS,
    *models.ROUTERS,
    *buyers.ROUTERS,
    *copies.ROUTERS,
    *cases.ROUTERS,
    *tokens.ROUTERS,
)
