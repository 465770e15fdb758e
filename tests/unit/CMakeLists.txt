# The parts of the library that stand alone, against simple models.
set(src ${PROJECT_SOURCE_DIR}/src)
add_executable(unit-base base.c ${src}/base/interval_tree.c ${src}/base/lock.c ${src}/base/sys.c
	${src}/base/table.c)
file(GLOB memory_sources CONFIGURE_DEPENDS ${src}/base/*.c ${src}/explain/*.c ${src}/memory/*.c)
add_executable(unit-memory memory.c ${memory_sources})

foreach(topic base memory)
	target_include_directories(unit-${topic} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
	target_link_libraries(unit-${topic} PRIVATE cmocka pthread)
	adverb_test(NAME unit.${topic} COMMAND unit-${topic} LABELS own NO_RUN)
endforeach()
