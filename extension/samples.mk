KEYLESS += levels host/sample
