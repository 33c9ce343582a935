"""Every target, by the name that `make fuzz` takes."""

from fuzz import input_files, ledger_files, stored_text, typed_text

TARGETS = {
    "selectors": typed_text.Selectors,
    "durations": typed_text.Durations,
    "amounts": typed_text.Amounts,
    "json": typed_text.JsonText,
    "csv-rows": input_files.CsvRows,
    "json-rows": input_files.JsonRows,
    "json-lines": input_files.JsonLines,
    "cells": input_files.Cells,
    "values": stored_text.Values,
    "errors": stored_text.Errors,
    "journals": stored_text.Journals,
    "bundles": stored_text.Bundles,
    "checkpoints": ledger_files.Checkpoints,
    "key-lists": ledger_files.KeyLists,
    "leaf-tiles": ledger_files.LeafTiles,
    "upper-tiles": ledger_files.UpperTiles,
    "entry-bundles": ledger_files.EntryBundles,
    "receipts": ledger_files.Receipts,
    "public-keys": ledger_files.PublicKeys,
    "private-keys": ledger_files.PrivateKeys,
}
