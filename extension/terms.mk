KEYLESS += host/terms/points host/terms/lanes
SHLIB_LINK += -lgmp
