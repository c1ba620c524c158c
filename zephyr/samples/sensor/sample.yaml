sample:
  name: Bulla sensor
  description: Sends encrypted, signed temperatures to a Bulla gateway.
common:
  build_only: true
  tags: bulla
tests:
  sample.bulla.sensor.uart:
    platform_allow: nucleo_l152re
    integration_platforms:
      - nucleo_l152re
  sample.bulla.sensor.uart.emulated:
    platform_allow: mps2/an385
    integration_platforms:
      - mps2/an385
    extra_args: FILE_SUFFIX=uart
  sample.bulla.sensor.mqtt:
    platform_allow: mps2/an385
    integration_platforms:
      - mps2/an385
