# `cmake --install`, and the .deb that cpack makes of it.
include(GNUInstallDirs)

# Otherwise cpack would first build every test.
set(CMAKE_SKIP_INSTALL_ALL_DEPENDENCY ON)
install(TARGETS yett)
install(DIRECTORY deploy/systemd/ DESTINATION lib/systemd/system FILES_MATCHING PATTERN *.service)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(FILES README.md TYPE DOC OPTIONAL)
install(DIRECTORY docs deploy examples TYPE DOC USE_SOURCE_PERMISSIONS OPTIONAL
        PATTERN __pycache__ EXCLUDE)

# Made while installing, so that building needs no Python.
set(generated ${PROJECT_BINARY_DIR}/share)
install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND python3
              \"${PROJECT_SOURCE_DIR}/cmake/describe.py\" \"$<TARGET_FILE:yett>\" \"${generated}\")")
install(DIRECTORY ${generated}/ TYPE DATA)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The yett authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "egress gateway and sandbox for untrusted code")
set(CPACK_PACKAGE_DESCRIPTION "Code that runs behind yett reaches only the URLs that a policy \
allows,\ncalls APIs with keys that it never holds, and leaves a full record.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "ca-certificates, libarchive13 | libarchive13t64")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS uidmap)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "runsc, nftables")
include(CPack)
