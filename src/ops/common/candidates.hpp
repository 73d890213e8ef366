// Each primitive's ranked list, as its own folder makes it. `implementations` adds to it what only a caller's plan
// has, and a part of another plan does not: a tuning, a check of the buffers, and a line in the log.
#pragma once

#include <vector>

#include "kiln/kiln.hpp"

namespace kiln {

std::vector<Candidate> ranked(const Reduction&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Reorder&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Matmul&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const GroupedMatmul&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const InnerProduct&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const UnaryOp&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const BinaryOp&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const PreluOp&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Sum&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Concat&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Shuffle&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Softmax&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Normalization&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Attention&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Convolution&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Pooling&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Resampling&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const LocalResponseNorm&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Recurrent&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Convolution>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<InnerProduct>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<UnaryOp>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<PreluOp>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Shuffle>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Softmax>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Normalization>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Attention>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Pooling>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Resampling>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<LocalResponseNorm>&, const Device&, const PlanOptions&);
std::vector<Candidate> ranked(const Backward<Recurrent>&, const Device&, const PlanOptions&);

}  // namespace kiln
