"""Asking a worker's probes."""

import http.client
import json
import re

from support.processes import PATIENCE_S, eventually


def probe(address, path):
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=PATIENCE_S)
    try:
        connection.request("GET", path)
        answer = connection.getresponse()
        return answer.status, json.load(answer)["because"]
    finally:
        connection.close()


def address_of(worker):
    return eventually(lambda: re.search(r"http://([\d.:]+)/livez", worker.log.read_text()))[1]
