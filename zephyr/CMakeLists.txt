if(NOT CONFIG_BULLA)
  return()
endif()

set(client ${ZEPHYR_CURRENT_MODULE_DIR}/client)
get_filename_component(sources ${CONFIG_BULLA_SOURCES} ABSOLUTE
                       BASE_DIR ${ZEPHYR_CURRENT_MODULE_DIR})
set(sodium ${sources}/libsodium/src/libsodium)
if(NOT EXISTS ${sodium})
  message(FATAL_ERROR "Run: ${ZEPHYR_CURRENT_MODULE_DIR}/scripts/firmware-sources ${sources}")
endif()

zephyr_include_directories(${client}/include include)

zephyr_library_named(bulla)
file(GLOB core ${client}/*.c ${client}/device/*.c ${client}/terms/*.c)
# As system headers, so that their warnings are not the application's errors.
target_include_directories(bulla SYSTEM PRIVATE ${sodium}/include ${sodium}/include/sodium
                           ${sources}/include)
zephyr_library_compile_definitions(BULLA_SODIUM_SOURCE CONFIGURED=1)
# Zephyr's default is strict C99.
zephyr_library_compile_options(-std=gnu11)
zephyr_library_sources(${core} src/clock.c src/flash.c)
file(GLOB fog ${client}/fog/*.c)
zephyr_library_sources_ifdef(CONFIG_BULLA_FOG ${fog})
zephyr_library_sources_ifdef(CONFIG_BULLA_MQTT src/mqtt.c)
zephyr_library_sources_ifdef(CONFIG_BULLA_SENSOR src/sensor.c)
zephyr_library_sources_ifdef(CONFIG_BULLA_UART src/uart.c)

# These parts of libsodium need no configure step, no sodium_init() and no random numbers.
zephyr_library_named(bulla_sodium)
file(STRINGS ${client}/device/libsodium.txt parts)
list(TRANSFORM parts PREPEND ${sodium}/)
zephyr_library_include_directories(${sodium}/include/sodium)
target_compile_options(bulla_sodium PRIVATE -std=gnu11 -w
                       "SHELL:-include ${client}/device/sodium_config.h")
zephyr_library_sources(${parts})
