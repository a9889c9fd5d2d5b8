from alembic import context

from taggant.store.tables import Base

# The caller holds the write lock and commits, so a migration is all or nothing on both databases.
context.configure(
    connection=context.config.attributes["connection"], target_metadata=Base.metadata, render_as_batch=True
)
context.run_migrations()
