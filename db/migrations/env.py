"""The script that Alembic runs for each command."""

from alembic import context

from fusetune.db.tables import VERSION_TABLE

context.configure(
    context.config.attributes["connection"], version_table=VERSION_TABLE, transactional_ddl=True
)
context.run_migrations()
