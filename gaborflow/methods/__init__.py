"""The projection methods, by the name that a recipe gives them."""

from gaborflow.methods.base import Method
from gaborflow.methods.kernels import KernelLda, KernelPca
from gaborflow.methods.lda import Lda
from gaborflow.methods.lltsa import Lltsa
from gaborflow.methods.lpp import Lpp
from gaborflow.methods.lsda import Lsda
from gaborflow.methods.manifold import Eigenmaps, HessianLle, Isomap, Lle, Ltsa, RobustLle
from gaborflow.methods.nnda import Nnda
from gaborflow.methods.npp import Npp
from gaborflow.methods.whitening import Mds, Nothing, Principal, Wccn

_LINEAR = (Nothing, Principal, Wccn, Lda, Nnda, Lsda, Lltsa, Lpp, Npp)
_NONLINEAR = (KernelPca, KernelLda, Mds, Isomap, Lle, HessianLle, RobustLle, Eigenmaps, Ltsa)

METHODS: dict[str, type[Method]] = {kind.model_fields["method"].default: kind for kind in _LINEAR + _NONLINEAR}
