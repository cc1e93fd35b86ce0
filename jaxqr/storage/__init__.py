"""Stored fits. All that is stored passes through one schema, which names none of our classes.

    to_schema, from_schema   live objects to the schema and back; no other module knows both
    checks                   what a record must satisfy before anything is built on it
    values                   the schema's labels, tables and tuples as JSON's types and arrays
    archive                  those as a zip file
    format, writing, reading the version, pickling, `save` and `load`
    old                      the pickles of earlier releases, read into the same schema

A released key keeps its meaning. A new one is read with `get`, since older records lack it, and
raises `FORMAT` if a release that ignored it would give other results.
"""
