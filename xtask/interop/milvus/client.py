"""Connects to Milvus."""

from pymilvus import connections


def connect(port, db="default"):
    """Returns the connection's alias, which is the database's name."""
    connections.connect(alias=db, host="127.0.0.1", port=port, db_name=db)
    return db
