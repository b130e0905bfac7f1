# Writes OUTPUT, a C++ file that holds the HEADERS under ROOT as strings for NVRTC.
# lib/cuda/runtime/headers.h declares what it defines.
list(LENGTH HEADERS count)
foreach(header ${HEADERS})
  file(READ "${ROOT}/${header}" text)
  string(REGEX REPLACE "^include/" "" name "${header}")
  string(APPEND names "\"${name}\",\n")
  string(APPEND texts "R\"header(${text})header\",\n")
endforeach()
string(SHA256 digest "${names}${texts}")
file(WRITE "${OUTPUT}" "#include \"cuda/runtime/headers.h\"
namespace haste::cuda::headers {
const int kCount = ${count};
const char* const kNames[] = {${names}};
const char* const kTexts[] = {${texts}};
const char kDigest[] = \"${digest}\";
}
")
