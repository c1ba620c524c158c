"""Set up publishing and subscribing through a gateway that cannot read. Needs no database."""

import argparse
from pathlib import Path

from pgbulla.cli import say
from pgbulla.cli.usage import UsageError
from pgbulla.core.thing import link_name
from pgbulla.fog.letters import Outgoing, public_key
from pgbulla.fog.owner import Owner, party
from pgbulla.fog.policy import Policy
from pgbulla.fog.site import PROTOCOLS, Site
from pgbulla.keyring.keyring import Keyring
from pgbulla.model import documents


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)

    def action(name: str, summary: str) -> argparse.ArgumentParser:
        one = actions.add_parser(name, help=summary, description=summary)
        if summary.startswith("gateway"):
            one.add_argument("directory", type=Path, help="the gateway's own")
        else:
            one.add_argument("--keys", default=argparse.SUPPRESS, metavar="DIR", help="keyring")
        return one

    action("key", "owner: print the public key, after making a keyring if there is none")
    add = action("add", "owner: write the credential of a thing in the policy; print its link name")
    add.add_argument("name")
    add.add_argument("--out", type=Path, metavar="FILE", help="default: NAME.thing")
    delegate = action("delegate", "owner: answer a gateway's requests by the policy")
    blind = action("blind", "owner: take a step of a federation")
    action("keygen", "gateway: make its directory if there is none, and print its public key")
    action("status", "gateway: list its things and federations")
    requests = action("requests", "gateway: write the letter that asks an owner to delegate")
    requests.add_argument("owner", type=public_key, help="from bulla fog key")
    federate = action("federate", "gateway: start a federation, with a letter to the first owner")
    federate.add_argument("owners", nargs=2, type=public_key, metavar="OWNER")
    federate.add_argument("--protocol", choices=PROTOCOLS, default="mediated")
    install = action("install", "gateway: take an owner's letter, with effect at once")
    for one in (add, delegate, blind):
        one.add_argument("--policy", type=Path, default="fog.toml", help="default: %(default)s")
    for one in (delegate, blind, install):
        one.add_argument("letter", type=Path)
    for one in (delegate, blind, requests, federate, install):
        one.add_argument(
            "--out", type=Path, required=one is not install, metavar="FILE", help="the next letter"
        )


def _post(letter: Outgoing, out: Path) -> None:
    """It may take the place of an older letter, and of nothing else."""
    old = out.is_file() and out.read_bytes().startswith(letter.data.partition(b",")[0])
    documents.save(out, letter.data, replace=old)
    say(f"wrote {out}: take it to {letter.to.hex()}")


def _as_owner(args: argparse.Namespace) -> None:
    policy = Policy.read(args.policy)
    owner = Owner(Keyring(args.keys).secret, policy)
    if args.action == "add":
        credential = owner.credential(args.name)
        documents.save(out := args.out or Path(f"{args.name}.thing"), credential)
        say(f"wrote {out}, which is secret. If it is lost, raise the thing's generation")
        print(link_name(credential))
    elif args.action == "blind":
        _post(owner.blind(args.letter.read_bytes(), args.letter), args.out)
    else:
        answer = owner.delegate(args.letter.read_bytes(), args.letter)
        for refusal in answer.refusals:
            say(f"refused {refusal}")
        say(f"delegated to {answer.gateway}: {', '.join(answer.granted) or 'nothing'}")
        _post(answer.letter, args.out)


def _as_gateway(args: argparse.Namespace) -> None:
    site = Site(args.directory)
    if args.action == "requests":
        letter, count = site.requests(args.owner)
        say(f"{count} of this owner's things asked")
        _post(letter, args.out)
    elif args.action == "federate":
        _post(site.federate(args.owners[0], args.owners[1], args.protocol), args.out)
    elif args.action == "status":
        grants = site.grants()
        delegated = [grant.request for grant in grants.things.values()]
        states = {"delegated": delegated, "displaced": grants.displaced}
        for state, some in (states | {"waiting": site.waiting(grants)}).items():
            for one in some:
                print(f"{state} {one.name!r}, generation {one.generation}, of {one.owner.hex()}")
        for first, second in sorted(pair for pair in grants.bridges if pair[0] < pair[1]):
            print(f"federated {first.hex()} and {second.hex()}")
    elif isinstance(done := site.install(args.letter.read_bytes(), args.letter), str):
        say(done)
    elif args.out:
        _post(done, args.out)
    else:
        raise UsageError("this step makes a letter for the second owner: run it again with --out")


def run(args: argparse.Namespace) -> None:
    if args.action == "key":
        print(party(Keyring.create(args.keys).secret).key.hex())
    elif args.action == "keygen":
        print(Site.create(args.directory).key.hex())
    elif "directory" in args:
        _as_gateway(args)
    else:
        _as_owner(args)
