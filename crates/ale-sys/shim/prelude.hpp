// Comes before every C++ file. ALE writes to std::cerr, with and without its logger: send all of that nowhere.
#include <iostream>

namespace std {
inline thread_local ostream ale_discarded(nullptr);
}
#define cerr ale_discarded
