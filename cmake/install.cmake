# What `cmake --install` copies. The program finds its files by this layout, so it is fixed.
set(CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

install(TARGETS moonpool RUNTIME DESTINATION bin)
install(TARGETS ${loadable_modules} DESTINATION libexec/moonpool/modules)
install(DIRECTORY lua agents DESTINATION share/moonpool
        PATTERN "__pycache__" EXCLUDE
        PATTERN "scripts/*" PERMISSIONS ${CMAKE_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS})
install(DIRECTORY docs examples DESTINATION share/doc/moonpool USE_SOURCE_PERMISSIONS)
install(FILES README.md DESTINATION share/doc/moonpool)
install(DIRECTORY packaging/apparmor DESTINATION share/moonpool OPTIONAL)

# The program writes its own man page and completions, which a cross build cannot run.
if(NOT CMAKE_CROSSCOMPILING)
  set(manual "${PROJECT_BINARY_DIR}/manual")
  file(MAKE_DIRECTORY "${manual}")
  file(GLOB_RECURSE described CONFIGURE_DEPENDS packaging/manual/* lua/*.lua agents/*.lua)
  add_custom_command(
    OUTPUT "${manual}/moonpool.1.gz" "${manual}/moonpool.bash" "${manual}/_moonpool"
    COMMAND moonpool script "${PROJECT_SOURCE_DIR}/packaging/manual/generate.lua" "${manual}"
    COMMAND gzip -9nf "${manual}/moonpool.1"
    DEPENDS moonpool ${described}
    COMMENT "Writing the man page and the completions"
    VERBATIM)
  add_custom_target(documents ALL DEPENDS "${manual}/moonpool.1.gz")
  install(FILES "${manual}/moonpool.1.gz" DESTINATION share/man/man1)
  install(FILES "${manual}/moonpool.bash" DESTINATION share/bash-completion/completions
          RENAME moonpool)
  install(FILES "${manual}/_moonpool" DESTINATION share/zsh/site-functions)
endif()

# It also compiles its own Lua, to start sooner. Without this it compiles what it needs as it runs.
if(NOT CMAKE_CROSSCOMPILING)
  set(compiled "${PROJECT_BINARY_DIR}/libexec/moonpool/compiled")
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}/lua" lua/moonpool/*.lua)
  list(TRANSFORM modules PREPEND lua/ OUTPUT_VARIABLE module_files)
  add_custom_command(
    OUTPUT "${compiled}/moonpool"
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${compiled}"
    COMMAND moonpool script "${PROJECT_SOURCE_DIR}/cmake/compile.lua" "${compiled}" ${modules}
    DEPENDS moonpool cmake/compile.lua ${module_files}
    COMMENT "Compiling the Lua modules"
    VERBATIM)
  add_custom_target(bytecode ALL DEPENDS "${compiled}/moonpool")
  install(DIRECTORY "${compiled}" DESTINATION libexec/moonpool)
endif()
