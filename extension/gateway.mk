KEYLESS += frame
