"""Every finding code, with its effect, its meaning, the usual next step and its traits.

`explain` and docs/findings.md are made from this table. In a next step, `ID` after a command stands for
the intake's number, and is filled in once there is one.
"""

from enum import Flag, StrEnum, auto
from typing import NamedTuple


class Effect(StrEnum):
    NOTE = "note"
    HOLD = "hold"
    REFUSE = "refuse"
    FAIL = "fail"


class Trait(Flag):
    """What the rest of the product does on seeing a code."""

    NONE = 0
    UNFINISHED = auto()  # a copy that is still arriving looks like this, so a drop folder waits
    TRIAL = auto()  # a trial's outcome, worded afresh at each run
    SIGNATURE = auto()  # says why a signature that came does not count
    OF_THIS_COPY = auto()  # about how the files arrived, and untrue of the package that `pack` makes
    STATE = auto()  # says what has become of an intake since its verdict
    FORMER_HOLD = auto()  # repeats a hold in the words of its time, which may no longer be true


class Code(NamedTuple):
    effect: Effect
    meaning: str
    fix: str
    traits: Trait = Trait.NONE


# These follow each hold's next step: the first always, and another where the policy allows approvals.
REVIEW = "`modelintake review ID` shows what it is."
APPROVE_TOGETHER = "To accept it as it is, {} different people run `modelintake approve ID --reason TEXT`."
APPROVE = "To accept it as it is, run `modelintake approve ID --reason TEXT`."
NOTHING = "Nothing to do."

EFFECTS = {
    Effect.REFUSE: "The model is quarantined, and nobody can approve it.",
    Effect.HOLD: "The model is held in the quarantine until it is approved or the cause is gone.",
    Effect.NOTE: "A note does not change the verdict.",
    Effect.FAIL: "The intake failed and kept nothing. This says nothing about the model.",
}

_Table = dict[str, tuple[str, str] | tuple[str, str, Trait]]

_REFUSALS: _Table = {
    "pickle": (
        "The only weights are pickles, or a pickle has an accepted file's name. Loading a pickle runs code.",
        "Download the model's safetensors or GGUF files instead, or convert it on the workstation with "
        "`modelintake pack --convert SOURCE OUT --key KEY`.",
    ),
    "unsupported-format": (
        "The file is ONNX, Keras, old GGML, a program, or anything else but safetensors and GGUF.",
        "Bring the model as safetensors or GGUF.",
    ),
    "malformed": (
        "The file breaks a rule of its format.",
        "Download the file again. If it is the same, tell its publisher what this message says.",
    ),
    "incomplete": (
        "A file is cut short, or a shard, part or signed file is missing.",
        "Finish the download or the copy, eject the stick properly, and bring the whole model again.",
        Trait.UNFINISHED,
    ),
    "not-downloaded": (
        "A git-LFS pointer, a web page or a dangling link stands in place of the file.",
        "Fetch the real files with `hf download ORG/NAME --local-dir DIR`, and bring that folder.",
        Trait.UNFINISHED,
    ),
    "remote-code": (
        "The model asks a loader to import, run or fetch code.",
        "To use the loader's built-in code instead, run `modelintake retry ID --strip-code` here, "
        "or `modelintake pack --strip-code SOURCE OUT --key KEY` on the workstation.",
    ),
    "unsafe-path": (
        "A link, archive member, index or setting leads out of the model or to a file of another kind, "
        "or a FIFO, socket or device is among its files.",
        "Bring the model as plain files that name only each other (`cp -L` turns links into files).",
    ),
    "unsafe-template": (
        "A chat template reaches for Python.",
        "Read the template. If it is harmless, add its SHA-256 to `allowed_templates` in the policy, "
        "then run `modelintake retry ID`.",
    ),
    "checksum-mismatch": (
        "A file differs from its checksum, signed or not.",
        "Download or copy the file again. If it still differs, do not use it, and ask its publisher.",
    ),
    "bad-signature": (
        "A trusted key's signature does not verify.",
        "Do not use this copy. Have the signer pack it again, and find out who could have changed it.",
    ),
    "revoked": (
        "Its signer is revoked, only a revoked signer vouched for it, or it is denied, under any file names.",
        "After a revocation, fetch the model afresh and have a current signer pack it. A denial cannot be "
        "undone, so use another model or version.",
    ),
    "over-limit": (
        "Something is past a stated limit of size, count or depth.",
        "Bring the model alone, as its publisher ships it. The limits are in docs/limits.md.",
    ),
    "trial-crashed": (
        "The loader died on this model, though it runs a built-in tiny one.",
        "Download the model again, or use another build of it. After a loader upgrade, run "
        "`modelintake retry ID`.",
    ),
}

_HOLDS: _Table = {
    "unverified": (
        "The evidence is below what the policy requires.",
        "Bring it signed (`modelintake pack SOURCE OUT --key KEY`), or pin its digest with "
        "`modelintake trust pin DIGEST`.",
    ),
    "against-policy": (
        "The policy does not allow this format, size, licence or architecture, restricts licences and the "
        "card cannot be read, or keeps this name for another signer.",
        "If the policy should allow it, change the policy and run `modelintake retry ID`.",
    ),
    "name-taken": (
        "Another model has this name, and this is not a newer package of it from the same signer.",
        "To keep both, run `modelintake retry ID --name NAME`. Accepting it replaces the other.",
    ),
    "upgrade": (
        "A newer signed package would replace an installed model, and the policy says `upgrades: review`.",
        "Compare the two, or set `upgrades: replace` in the policy and run `modelintake retry ID`.",
    ),
    "rollback": (
        "The package is no newer than a different one that was once accepted under this name.",
        "If it is meant to be the newer one, pack it again, which gives it a higher serial.",
    ),
    "withdrawn": (
        "An admin removed or rolled back this model or its weights, and a stick or drop folder brings it "
        "again. Or its weights are those of a denied model.",
        "Delete it from the stick, or install it on purpose with `modelintake import PATH`.",
    ),
    "derived": (
        "The model was made on this box by `--strip-code`, so nobody has signed it.",
        "It is installed only once it is approved and its trial passes.",
        Trait.OF_THIS_COPY,
    ),
    "bad-values": (
        "The weights hold NaN, or a file ends in a long run of zeros.",
        "Download the file again, unless you know that its publisher ships it so.",
    ),
    "template-trigger": (
        "A chat template adds text only when the conversation, a tool or the date meets some test, or it "
        "cannot be searched for such a test.",
        "Read it with `modelintake review ID --full`. If it is harmless, add its SHA-256 to "
        "`allowed_templates` in the policy, then run `modelintake retry ID`.",
    ),
    "tokenizer-tampered": (
        "The tokenizer rewrites words, or the vocabulary, merges and ids inside one file disagree.",
        "Fetch the model again from its publisher. `modelintake diff A B` shows how the two differ.",
    ),
    "missing-companion": (
        "The weights have no config, or the config has no tokenizer.",
        "Bring the model's whole folder.",
        Trait.UNFINISHED,
    ),
    "checksum-unreadable": (
        "A checksum file has no usable line.",
        "Make it again with `sha256sum FILE... > SHA256SUMS`, or delete it.",
        Trait.OF_THIS_COPY,
    ),
    "trial-failed": (
        "The model did not load, lacks tensors, gave non-finite output, timed out or missed a test prompt.",
        "Download it again, or use another build of it.",
        Trait.TRIAL,
    ),
}

_NOTES: _Table = {
    "not-tried": (
        "No trial ran: no loader is installed, or none knows this kind of model. A hold if the policy "
        "requires a trial.",
        "`modelintake doctor` shows which loaders work and how to install them.",
        Trait.TRIAL,
    ),
    "trial-partial": (
        "The trial checked the model's structure or loaded it, but did not run it.",
        "Try the model in its runtime before people rely on it.",
    ),
    "set-aside": ("A file was not installed: it could run code, or no known loader reads it.", NOTHING),
    "signer-unknown": (
        "The signature is by a key that this box does not trust, so it counts for nothing.",
        "If you know the signer, get the key by another way than this delivery, run "
        "`modelintake trust add NAME FILE`, then `modelintake retry ID`.",
        Trait.SIGNATURE | Trait.OF_THIS_COPY,
    ),
    "signer-retired": (
        "The signature is by a retired key, which no longer vouches for new models.",
        "Pack the model again with a current key.",
        Trait.SIGNATURE | Trait.OF_THIS_COPY,
    ),
    "signature-partial": (
        "A loader would read a file that the signature leaves out, so the model is not `signed`.",
        "Remove the file that the signature leaves out and bring the model again, or sign the whole "
        "folder with `modelintake pack SOURCE OUT --key KEY`.",
        Trait.SIGNATURE | Trait.OF_THIS_COPY,
    ),
    "signature-unreadable": (
        "A signature could not be checked, so it counts for nothing.",
        "Sign the model again with `modelintake pack SOURCE OUT --key KEY`.",
        Trait.SIGNATURE,
    ),
    "signature-expired": (
        "By this box's clock a key or certificate is out of date. Dates never refuse a model.",
        "If the key is no longer in use, run `modelintake trust retire NAME`.",
    ),
    "weak-checksum": (
        "The checksum is MD5, SHA-1 or CRC32, is cut short, or does not cover the file. It is not evidence.",
        "Make a list with `sha256sum FILE... > SHA256SUMS`.",
    ),
    "line-ends": (
        "A text file differs from its checksum only in its line ends, as git's `autocrlf` leaves it.",
        "Clone with `git -c core.autocrlf=false clone`, or use `hf download`.",
    ),
    "signer-compared": (
        "The signer states how the model compares with its original. The box has not checked that.",
        NOTHING,
    ),
    "already-installed": ("This very model is installed already.", NOTHING),
    "replaced": (
        "This model took the place of an earlier version, which is kept.",
        "`modelintake rollback NAME` goes back.",
    ),
    "outgrown": (
        "Part of a dropped entry was installed before the rest came. The whole was not accepted, so that "
        "part was taken out.",
        "Deal with this intake's other findings.",
    ),
    "repaired": ("The stored copy was damaged, and this delivery replaced it.", NOTHING),
    "waived": ("An admin approved the model in spite of a hold.", NOTHING, Trait.FORMER_HOLD),
    "approval-waiting": (
        "The model has an approval, and the policy needs one by another person too.",
        "Have another person run `modelintake review ID` and `modelintake approve ID --reason TEXT`.",
    ),
    "approval-lapsed": (
        "The holds or the name changed after an approval was given, so that approval no longer counts.",
        "Each approver looks at the model again, with `modelintake review ID`.",
    ),
    "outside-policy": (
        "The policy has changed since this model was decided, and would not admit it. An installed model "
        "stays.",
        "To take it out of use, run `modelintake remove NAME`.",
    ),
    "uncovered": (
        "The evidence does not cover the file that states the licence, or the hashes given to `approve` do "
        "not cover a file that a loader reads.",
        NOTHING,
    ),
    "alias": (
        "The model also answers to the Hub name that its files show, or it took a name from an alias.",
        NOTHING,
    ),
    "no-alias": (
        "The model's name has no organisation, so a program that asks for ORG/NAME will not find it.",
        "Run `modelintake alias NAME ORG/NAME`, or bring it with `--name ORG/NAME`.",
    ),
    "renamed": ("A file or the model is installed under a cleaned name.", NOTHING),
    "irregular": ("A file is unusual in a way that loaders accept.", NOTHING),
    "unusual-values": (
        "The weights hold infinities or an all-zero matrix, as some sound models do.",
        NOTHING,
    ),
    "unusual-template": ("A chat template does something uncommon that is not a way to run code.", NOTHING),
    "template-allowed": ("A chat template breaks a rule, and the policy allows it by its hash.", NOTHING),
    "adapter": ("This is an adapter, which works only with its base model.", "Bring the base model too."),
    "no-weights": (
        "The repository holds only a tokenizer or configs, for other models to use. It cannot be run.",
        "If you expected a model, remove this, and bring it again with its weights.",
        Trait.UNFINISHED,
    ),
    "external-dependency": (
        "A setting names another model or a plug-in that a loader may look for.",
        "If the model needs it, bring that too.",
    ),
    "no-model": (
        "The delivery, or a part of it, holds no model.",
        "Bring a safetensors folder or a GGUF file.",
    ),
    "left-in-place": (
        "Something in a drop folder belongs to no model or could not be removed, and stays there.",
        "Move those files out by hand. The box may have no copy of them.",
    ),
    "trust-update": (
        "The delivery holds a trust update, which only root can apply.",
        "Run `sudo modelintake trust apply PATH`.",
    ),
    "registration-pending": (
        "A runtime could not be reached. The model is installed, and the daemon keeps trying.",
        "Start the runtime.",
        Trait.STATE,
    ),
    "runtime-unsupported": (
        "A runtime cannot take this model.",
        "Use another runtime for it, or bring it in a form that this one takes.",
    ),
    "runtime-note": (
        "A runtime serves the model in a way that you should know of.",
        "If that matters to your programs, do what this note says, or use another runtime or build.",
    ),
    "unconfined": (
        "This machine cannot confine a child process, so parsers ran unconfined and no trial ran.",
        "`modelintake doctor` says what the kernel lacks.",
    ),
    "uninstalled": (
        "The model was removed, rolled back or replaced.",
        "`modelintake list` shows what is in use.",
        Trait.STATE,
    ),
    "closed": (
        "The intake was purged, or the same model was accepted later, so it waits no more.",
        NOTHING,
        Trait.STATE,
    ),
    "damaged": (
        "A stored file no longer matches its hash, so the model was taken out of the runtimes.",
        "Check the disk, then deliver the model again: that repairs it.",
        Trait.STATE,
    ),
}

_FAILURES: _Table = {
    "source-lost": (
        "The stick was pulled or a file could not be read.",
        "Plug the stick in again, or drop the files again. Check that they can be read.",
    ),
    "source-changed": (
        "A file changed while it was being read.",
        "Let the copy finish, then bring it again.",
    ),
    "no-space": (
        "The disk or the quarantine has no room.",
        "Free some room with `modelintake purge ID` or `modelintake remove NAME`, then bring the model "
        "again.",
    ),
    "stalled": (
        "Another command's trial holds the memory, and that command has been stopped.",
        "Continue or end the stopped modelintake command (`jobs` or `ps` shows it), then try again.",
    ),
    "not-ready": (
        "The policy, the trust store or the ledger cannot be used, so no model can be judged.",
        "`modelintake doctor` says how to put it right. Then bring the model again.",
    ),
    "internal-error": (
        "The machine or modelintake itself failed. Nothing was installed.",
        "Run `modelintake doctor`, read `journalctl -u modelintake`, then bring the model again.",
    ),
}

CODES: dict[str, Code] = {
    code: Code(effect, *row)
    for effect, table in (
        (Effect.REFUSE, _REFUSALS),
        (Effect.HOLD, _HOLDS),
        (Effect.NOTE, _NOTES),
        (Effect.FAIL, _FAILURES),
    )
    for code, row in table.items()
}
