name: bulla
build:
  cmake: zephyr
  kconfig: zephyr/Kconfig
samples:
  - zephyr/samples
