from fastfa.backend.pipeline import Backend
class TiedPLDA(Backend): pass
