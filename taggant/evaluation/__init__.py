"""Attack copies as a buyer would, and trace the results with the code that the service uses.

experiments  what is to be run          workspace  the folder that keeps it, so that a run resumes
stages       runs it on every core      attacking  makes examples, with attacks/, forms and evasion
trials       traces them                innocence  counts false accusations
fidelity     measures accuracy          results, report  tables, and their HTML
"""
