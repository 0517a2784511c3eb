"""Why a file cannot be added as a key."""


class NotAKey(Exception):
    """The message completes "FILE ..."."""


def private_key() -> NotAKey:
    return NotAKey(
        "holds a private key, which must stay on the workstation. Give its public half (NAME.pub, or "
        "`gpg --export`), and if this copy came by stick, wipe it"
    )


def signature() -> NotAKey:
    return NotAKey("is a signature. Add the key that made it")
