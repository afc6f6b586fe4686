"""Database drivers that connect from compiled code, in a venv of their own."""

from pathlib import Path

import mssql_python
import mysql.connector
import MySQLdb
import psycopg
import psycopg2
import pymssql
import pyodbc
import pytest
from MySQLdb import connect as mysql_from_before_the_session
from psycopg2 import connect as imported_before_the_session
from pymssql import connect as mssql_from_before_the_session
from sqlalchemy import create_engine
from sqlalchemy.exc import DBAPIError

from tests.real.blocking import HOST, assert_blocked_unless_allowed, replaying

DRIVERS = (psycopg, psycopg2, MySQLdb, mysql.connector, pymssql, pyodbc, mssql_python)
LOGIN = "UID=shop;PWD={a;Server=127.0.0.2}};b}"


def with_variables(port):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGHOST", HOST)
        patch.setenv("PGPORT", str(port))
        psycopg2.connect(dbname="shop")


def with_engine(driver, query=""):
    return lambda port: create_engine(f"{driver}://shop:pw@{HOST}:{port}/shop{query}").connect()


CLIENTS = {
    "psycopg": lambda port: psycopg.connect(f"postgresql://{HOST}:{port}/shop"),
    "psycopg, async": lambda port: psycopg.AsyncConnection.connect(host=HOST, port=port),
    "psycopg2": lambda port: imported_before_the_session(f"host={HOST} port={port}"),
    "psycopg2, a socket first": lambda port: psycopg2.connect(host=f"{Path.cwd()},{HOST}", port=port),
    "psycopg2, a tunnel": lambda port: psycopg2.connect(host="db.invalid", hostaddr=HOST, port=port),
    "psycopg2, variables": with_variables,
    "mysqlclient": lambda port: mysql_from_before_the_session(host=HOST, port=port),
    "mysqlclient, by position": lambda port: MySQLdb.connect(HOST, "shop", "pw", "shop", port),
    "mysqlclient, SQLAlchemy": with_engine("mysql"),
    "Connector/Python": lambda port: mysql.connector.connect(host=HOST, port=port, use_pure=False),
    "pymssql": lambda port: mssql_from_before_the_session(HOST, "shop", "pw", port=port),
    "pymssql, SQLAlchemy": with_engine("mssql+pymssql"),
    "pyodbc": lambda port: pyodbc.connect(f"Driver={{FreeTDS}}; SERVER={HOST}; Port={port}; {LOGIN}"),
    "pyodbc, keywords": lambda port: pyodbc.connect(driver="FreeTDS", server=HOST, port=port),
    "pyodbc, SQLAlchemy": with_engine("mssql+pyodbc", "?driver=FreeTDS"),
    "mssql-python": lambda port: mssql_python.connect(f"Server=tcp:{HOST},{port};{LOGIN}", timeout=2),
    "mssql-python, an instance": lambda port: mssql_python.connect(
        rf"Server={HOST}\shop,{port};{LOGIN}", timeout=2
    ),
}


@pytest.mark.parametrize("name", CLIENTS)
def test_replay_blocks_a_connection_unless_its_host_is_allowed(name):
    assert_blocked_unless_allowed(CLIENTS[name], DBAPIError, *(driver.Error for driver in DRIVERS))


def test_a_postgres_socket_is_no_host():
    with pytest.raises(psycopg2.OperationalError, match=r"\.s\.PGSQL\.5432"):
        replaying(lambda: psycopg2.connect(host=str(Path.cwd())))


@pytest.mark.parametrize("driver", [MySQLdb, mysql.connector])
def test_nor_is_a_mysql_socket(driver):
    with pytest.raises(driver.Error, match="socket"):
        replaying(lambda: driver.connect(unix_socket=str(Path.cwd() / "absent")))
