KEYLESS += host/short_packs
