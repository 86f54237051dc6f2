"""Reading the data that a stepper's page carries, as stepper.js does."""

import json
import re


def data_of(shown):
    return json.loads(re.search(r'application/json">(.*?)</script>', shown._repr_html_())[1])


def stops(shown, data=None):
    """The first scan's stops. `wires` has a table of numbers for each part, by its place in the circuit."""
    data = data or data_of(shown)
    pool, found = data["pool"], []
    for t, k, reads, results, wires in data["scans"][0]["stops"]:
        stop = {**pool[k], "t": t, "wires": {part: pool[table] for part, table in wires}}
        for kind, tables in (("reads", reads), ("results", results)):
            stop[kind] = [(name, pool[table]) for name, table in zip(stop[kind], tables, strict=True)]
        found.append(stop)
    return found
