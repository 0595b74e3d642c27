"""`pairwise_reduce`: a user's elementwise formula over all pairs, one strip at a time.

elementwise   the torch calls that a formula may make
recording     calls the formula once, on stand-ins, and writes down those calls
program       replays them on a strip
operands      the formula's other arguments, and their strips
ids           integer operands as floats, where that is faster and changes nothing
scores        the strips of scores, and the products that carry gradients back
step          one strip's row results and slopes
sweep         the loop over strips
winners       a max or a min, from the pairs that attain it
dense         the same results from the whole matrix, for higher derivatives
rule          the autograd rule, and the op that `torch.compile` sees
shares        the columns of other ranks
reduce        the public function
"""
