# A classification task of CLUE: tnews, iflytek, afqmc, ocnli, cmnli, csl or wsc.
{}
