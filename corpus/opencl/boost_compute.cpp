// A global Boost.Compute vector is destroyed after `main`, which returns with a kernel queued.
#include <boost/compute.hpp>
#include <iostream>
#include <memory>

#include "protect.h"

namespace compute = boost::compute;

static std::unique_ptr<compute::vector<int>> numbers;

int main() {
    protect_if_asked();
    numbers = std::make_unique<compute::vector<int>>(1000);
    compute::iota(numbers->begin(), numbers->end(), 1);
    std::cout << compute::accumulate(numbers->begin(), numbers->end(), 0) << std::endl;
    compute::reverse(numbers->begin(), numbers->end());
}
