"""Fills a daemon's database with copies of real rows, where requests would take hours."""

import sqlite3
from contextlib import closing


def copy_row(daemon, table, where, count, **changes):
    """Each change is SQL, which may use the row's columns and `n`, the copy's number from 1."""
    with closing(sqlite3.connect(daemon.data / "quantd.db")) as database, database:
        columns = [column[1] for column in database.execute(f"PRAGMA table_info({table})")]
        values = ", ".join(changes.get(column, column) for column in columns)
        database.execute(
            f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers "
            f"WHERE n < {count}) INSERT INTO {table} ({', '.join(columns)}) SELECT {values} "
            f"FROM (SELECT * FROM {table} WHERE {where} LIMIT 1), numbers"
        )


def copy_job(daemon, job, count, first=0, **changes):
    """The copies are older than any real job, and are numbered on from `first`."""
    own = {"id": f"printf('%013x', n + {first})", "name": f"'copy' || (n + {first})"}
    copy_row(daemon, "jobs", f"id = '{job['id']}'", count, **own | changes)
