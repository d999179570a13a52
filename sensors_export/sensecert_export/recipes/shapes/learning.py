"""Learning the parser from programs, and the concepts and relations from answers alone."""

import copy
import logging
from bisect import bisect
from operator import itemgetter

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from sensecert.errors import DatasetError
from sensecert_export.losses import Batch, Consistency
from sensecert_export.recipes.shapes.examples import SIDE, Examples
from sensecert_export.recipes.shapes.network import ModuleNetwork, similarity
from sensecert_export.recipes.shapes.parser import Parser, words_of
from sensecert_export.tiles.training import cut
from sensecert_export.training import Training, best_device, minimise

log = logging.getLogger(__name__)

PARSER_STEPS = 100
STAGES = (0.02, 0.1)  # the shares of the steps after which questions with one and with more relations join
CONSISTENCY = 1.0
ATTEMPTS, GOOD_ENOUGH = 3, 0.98
NEW_CONCEPT_STEPS, STARTS, KEPT = 60, 64, 8


def learn_parser(*examples: Examples) -> Parser:
    """Nothing says which word calls for which module, so the loss (CTC) sums over all alignments."""
    pairs = list(
        dict.fromkeys(x for each in examples for x in zip(each.questions, each.programs, strict=True))
    )
    words = sorted({word for question, _ in pairs for word in words_of(question)})
    modules = [None, *sorted({module for _, program in pairs for module in program.measured})]
    # CTC merges a module with its repeat, as in "above above", so a silent frame follows each word.
    silent = torch.tensor([[0.0] + [-1e4] * (len(modules) - 1)])
    frames = [
        torch.tensor(
            [i for word in words_of(question) for i in (words.index(word), len(words))], dtype=torch.long
        )
        for question, _ in pairs
    ]
    targets = [torch.tensor([*map(modules.index, program.measured)]) for _, program in pairs]
    lengths = [torch.tensor([*map(len, each)]) for each in (frames, targets)]
    scores = torch.zeros(len(words), len(modules), requires_grad=True)
    optimiser = torch.optim.Adam([scores], lr=0.2)
    for _ in range(PARSER_STEPS):
        emitted = torch.cat([scores.log_softmax(1), silent])[pad_sequence(frames)]
        optimiser.zero_grad()
        loss = functional.ctc_loss(emitted, torch.cat(targets), lengths[0], lengths[1], zero_infinity=True)
        torch.autograd.backward(loss)
        optimiser.step()
    lexicon = {word: modules[best] for word, best in zip(words, scores.argmax(1), strict=True)}
    parser = Parser.of(lexicon, (question for question, _ in pairs))
    for question, program in pairs:
        if (found := parser.parse(question)) != program:
            raise DatasetError(f"the parser learned to read {question!r} as {found}, and not as {program}")
    return parser


def learn_concepts(examples: Examples, training: Training) -> ModuleNetwork:
    """Trains under noise, on the shortest questions first. No cell has a label.

    A run can settle on wrong meanings. It then fails its own examples, and another starts afresh.
    """
    tried = []
    for _ in range(ATTEMPTS):
        network = _attempt(examples, training)
        tried.append((accuracy := clean_accuracy(network, examples), network))
        log.info("it answers %.1f%% of its training examples", 100 * accuracy)
        if accuracy >= GOOD_ENOUGH:
            break
    return max(tried, key=itemgetter(0))[1]


def _attempt(examples: Examples, training: Training) -> ModuleNetwork:
    network = ModuleNetwork(examples.names("attend"), examples.names("re-attend"))
    cells, answers = cut(examples.scenes, (SIDE, SIDE)).to(best_device()), examples.answers.to(best_device())
    stages = _curriculum(examples)

    def loss(progress: float) -> Tensor:
        allowed = stages <= max(bisect(STAGES, progress), int(stages.min()))
        rows = allowed.float().multinomial(training.batch, replacement=True)
        noisy = training.copies(cells[rows].flatten(0, 1))
        logits = network(noisy.flatten(0, 1)).unflatten(0, noisy.shape[:2])
        shown = logits.sigmoid().unflatten(0, (len(rows), -1)).transpose(1, 2)
        yes = network.execute([examples.programs[row] for row in rows.tolist()], shown, settled=False)
        unlabelled = Batch(noisy, logits, torch.full_like(logits[:, 0], torch.nan), logits[:0, 0])
        return _surprise(yes, answers[rows]).mean() + min(1, 2 * progress) * Consistency(CONSISTENCY)(
            unlabelled
        )

    minimise(loss, network, training, None, images=False, recordable=False)
    return network.cpu()


def learn_new_concept(known: ModuleNetwork, concept: str, examples: Examples) -> ModuleNetwork:
    """A copy with one more embedding, fitted to a few answers. Nothing that it knew changes.

    So few answers leave many local optima, so it fits many starts at once and averages the best.
    """
    network = copy.deepcopy(known).requires_grad_(False)
    network.concepts.append(concept)
    features = network.features(cut(examples.scenes, (SIDE, SIDE)).flatten(0, 1))
    features = features.unflatten(0, (len(examples), -1))
    old = similarity(features, network.embeddings).sigmoid()[:, None].expand(-1, STARTS, -1, -1)
    seen = functional.normalize(features.flatten(0, 1), dim=1)
    starts = nn.Parameter(seen[torch.randint(len(seen), (STARTS,))])
    optimiser = torch.optim.Adam([starts], lr=0.03)
    for _ in range(NEW_CONCEPT_STEPS):
        new = similarity(features, starts).sigmoid().transpose(1, 2)[..., None]
        yes = network.execute(examples.programs, torch.cat([old, new], -1), settled=True)
        losses = _surprise(yes, examples.answers).mean(0)
        optimiser.zero_grad()
        torch.autograd.backward(losses.sum())
        optimiser.step()
    best = functional.normalize(starts.detach()[losses.argsort()[:KEPT]], dim=1).mean(0, keepdim=True)
    network.embeddings = nn.Parameter(torch.cat([network.embeddings, best]))
    return network


@torch.no_grad()
def clean_accuracy(network: ModuleNetwork, examples: Examples) -> float:
    """The share of right answers from one pass with no noise. It proves nothing."""
    logits = network(cut(examples.scenes, (SIDE, SIDE)).flatten(0, 1)).unflatten(0, (len(examples), -1))
    yes = network.execute(examples.programs, (logits > 0).float(), settled=True)
    return float((yes == examples.answers).float().mean())


def _curriculum(examples: Examples) -> Tensor:
    """The stage at which each example joins.

    A question whose answer never varies waits for the last. Early on, "is a red shape red" would teach that
    every cell is red.
    """
    seen = set(zip(examples.programs, examples.answers.tolist(), strict=True))
    stages = [
        len(program.names("re-attend")) if {(program, True), (program, False)} <= seen else len(STAGES)
        for program in examples.programs
    ]
    return torch.tensor(stages).clamp(max=len(STAGES))


def _surprise(yes: Tensor, answers: Tensor) -> Tensor:
    """From the probabilities [N, tries] of yes. The floor keeps a sure mistake's gradient finite."""
    return -(torch.where(answers[:, None], yes, 1 - yes) + 1e-4).log()
