"""The commands by task, as `bulla --help` lists them. Each module of `commands` needs a line."""

GROUPS = {
    "Every day": {
        "init": "set up a database, and make your keys if you have none",
        "load": "encrypt and add the rows of CSV, JSON Lines or Parquet files",
        "sql": "run SQL and check each answer, or open a shell",
        "serve": "give checked answers to psql, Grafana and any other PostgreSQL client",
        "status": "show the tables, their sizes, and how recent each device's data is",
        "audit": "check that nothing stored is altered or missing",
    },
    "Try Bulla": {
        "demo": "query real weather data, and catch a server cheating",
        "local": "start or stop a server on this machine",
    },
    "Take data from devices": {
        "device": "add, list, retire and replace the boards that write to a table",
        "broker": "write a Mosquitto set-up, with certificates for the gateway and boards",
        "gateway": "carry devices' data from MQTT or a serial line into the database",
        "path": "name the relays that a device's data must pass through",
    },
    "Share data and look after keys": {
        "grant": "let someone read part of the data, or only audit it",
        "revoke": "keep someone who had a grant from reading new data",
        "keys": "back up, restore, protect and rotate keys, and import grants",
        "verify": "check a saved proof of an answer, without a server",
    },
    "Correct and remove data": {
        "loads": "list the loads and inserts that can be taken back",
        "retract": "take back a load",
        "prune": "delete old rows and free their disk",
        "exclude": "give up data that is lost or damaged, so that the rest verifies",
        "exclusions": "list what has been retracted, pruned or given up",
        "corrections": "list the signed UPDATEs and DELETEs, with their reasons",
    },
    "Keep tables up to date": {
        "heartbeat": "record that loaded devices have nothing newer",
        "maintain": "index the new rows of columns that the server searches or adds up",
    },
    "Send messages between devices, through a gateway that cannot read them": {
        "fog": "set up such a gateway, and who may send and receive",
        "publish": "send messages to a topic",
        "subscribe": "print the messages of some topics",
    },
}


def overview() -> str:
    width = max(len(name) for group in GROUPS.values() for name in group)
    return "\n\n".join(
        "\n".join([f"{task}:", *(f"  {name:{width}}  {line}" for name, line in group.items())])
        for task, group in GROUPS.items()
    )
