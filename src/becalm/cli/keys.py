"""Encryption at rest: `key`."""

from becalm.cli.command import Commands
from becalm.cli.options import Cli, Reason
from becalm.fleet.encryption import Encryption
from becalm.model.names import counted
from becalm.store.keyring import VARIABLE, new_key

commands = Commands()
key = commands.group("key", "Encrypt what runs hold, and change the key.")


@key.add("new")
def new(cli: Cli) -> None:
    """Print a new key. It is stored nowhere, and without it an encrypted store cannot be read."""
    made = new_key()
    cli.emit({"key": made}, made)


@key.default
@key.add("status")
def status(cli: Cli) -> None:
    """Say whether the store is encrypted, and with which keys."""
    found = cli.fleet.encryption()
    cli.emit(found, _describe(found))


@key.add("encrypt")
def encrypt(cli: Cli) -> None:
    """Encrypt what the store holds from before it had a key. Workers may go on, and it is safe to repeat."""
    done = cli.fleet.encrypt()
    cli.emit(done, f"Encrypted {counted(done.changed, 'value')}. {_describe(done)}")


@key.add("rotate")
def rotate(cli: Cli, reason: Reason = None) -> None:
    """Move every run's key to the first key that is configured. Give every process the new key and the old first."""
    done = cli.fleet.rotate_key(reason=reason)
    cli.emit(done, f"Moved the keys of {counted(done.changed, 'run')}. {_describe(done)}")


def _describe(found: Encryption) -> str:
    if not found.keys:
        return f"The store is not encrypted. To change that, give the workers {VARIABLE}, from: becalm key new"
    lines = [f"The store is encrypted with the key {found.keys[-1]}."]
    lines += [f"A rotation from {id} is not finished: becalm key rotate" for id in found.keys[:-1]]
    lines += [f"{VARIABLE} lacks {id} here, so runs' values cannot be read or written." for id in found.missing]
    lines += ["What was stored without the key is still plain: becalm key encrypt"] * found.plain_left
    return "\n".join(lines)
