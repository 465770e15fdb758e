# The RoCE wire's protocol core, in a simulated world.
include(world.cmake)
list(TRANSFORM world_sources PREPEND ${PROJECT_SOURCE_DIR}/src/)
add_library(roce-core OBJECT ${world_sources})
set_target_properties(roce-core PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(roce-world STATIC world.c network.c $<TARGET_OBJECTS:roce-core>)
target_include_directories(roce-world PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(roce-world PUBLIC cmocka pthread ${world_wraps})

add_executable(roce-simulation simulation.c traffic.c)
add_executable(roce-packets packets.c by_hand.c)
add_executable(roce-sorting sorting.c by_hand.c traffic.c)
foreach(topic simulation packets sorting)
	target_link_libraries(roce-${topic} PRIVATE roce-world)
	# The world has one thread, so TSan would find nothing, and take ten times as long as ASan.
	if(NOT ADVERB_SANITIZE STREQUAL "thread")
		adverb_test(NAME roce.${topic} COMMAND roce-${topic} LABELS own NO_RUN)
	endif()
endforeach()
