"""Server-rendered pages on the same service functions as the API."""

from . import buyers, cases, models, record, sessions

ROUTERS = (*sessions.ROUTERS, *models.ROUTERS, *buyers.ROUTERS, *cases.ROUTERS, *record.ROUTERS)
